#!/bin/bash
# ipmi_sim runs this as: PORT HOST get power, or PORT HOST set power 0|1.
set -eu
port=$1 host=$2
shift 2
exec 3<>"/dev/tcp/127.0.0.1/$port"
echo "$host $*" >&3
cat <&3

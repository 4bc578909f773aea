#!/bin/sh
# The ssh that virsh runs. A URI cannot say which host keys to trust, so they lie beside the key.
previous=
for word; do
  [ "$previous" != -i ] || break
  previous=$word
done
exec ssh -F /dev/null -o BatchMode=yes -o IdentitiesOnly=yes -o LogLevel=ERROR \
  -o StrictHostKeyChecking=yes -o UpdateHostKeys=no -o GlobalKnownHostsFile=/dev/null \
  -o "UserKnownHostsFile=\"${word%/*}/known_hosts\"" \
  -o ConnectTimeout=20 -o ServerAliveInterval=15 "$@"

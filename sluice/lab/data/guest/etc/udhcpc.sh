#!/bin/sh
case $1 in
  deconfig) busybox ifconfig "$interface" 0.0.0.0 up ;;
  bound) busybox ifconfig "$interface" "$ip" netmask "$subnet" ;;
esac

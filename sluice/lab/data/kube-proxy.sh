#!/bin/sh
# The hosts share one kernel, whose connection tracking is not theirs to tune.
set -eu
sed 's/maxPerCore: .*/maxPerCore: 0/' /var/lib/kube-proxy/config.conf >/run/config.conf
exec /usr/bin/kube-proxy "$@" --config=/run/config.conf

#!/bin/sh
# Chooses the Python that sets this machine up, and that the bridge and pods' jobs then use.
# Usage: slurm-setup.sh Controller|Compute|Login, and on a controller later Accounting|Database
here=${0%/*}
named=$(cat "$here/python")
for name in ${named:-python3 $(seq -f python3.%g 30 -1 9)}; do
  if python=$(command -v "$name") &&
    "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 9))'; then
    exec "$python" -I -S -u "$here/slurm-setup.pyz" "$@"
  fi
done
echo "This machine has no Python 3.9 or later${named:+ at $named}." \
  "Install one, or name it in the field python." >&2
exit 1

"""Makes and removes Hosts for the `sluice host` commands. The manager runs none of this.

Names and inventories become entries, a login to each becomes a finding, and a transaction writes
the Hosts. A machine can also ask to join, with the program that an invitation carries.
"""

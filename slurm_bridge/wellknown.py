"""What the bridge and the bootstrap data must agree on."""

PORT = 6850
INSTALLER_PORT = 6851

# The names in the certificates. The server's is fixed, so that it holds at any address.
SERVER_NAME = "bridge.sluice.dev"
MANAGER = "manager"
VKUBELET = "vkubelet"

TLS_FOLDER = "/etc/sluice/bridge"

# A drain is Sluice's own only if it has one of these reasons.
JOINING = "sluice:joining"
LEAVING = "sluice:leaving"

MAX_MESSAGE_BYTES = 64 << 20

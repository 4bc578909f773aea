"""How much one client's connection may take, in memory and in time."""

# A SPDY frame. Go clients send at most 32 KiB.
DATA_FRAME_BYTES = 1 << 20
CONTROL_FRAME_BYTES = 32 << 10
# A SPDY header block once inflated. Real ones are under 100 bytes.
HEADER_BYTES = 16 << 10
HEADER_COUNT = 64
# A forwarded connection takes two.
OPEN_STREAMS = 1024
# The kubelet's own limit. Scripts send a whole archive as one message.
WEBSOCKET_MESSAGE_BYTES = 32 << 20
WEBSOCKET_PORTS = 32
RESIZE_BYTES = 256

# Input that no back end has taken yet. Past this the connection is not read.
INPUT_BYTES = 4 << 20
# Output that the socket has not taken yet. Past this the back ends wait.
OUTPUT_BYTES = 256 << 10
# The most that one write to a back end, or one frame to the client, carries.
CHUNK_BYTES = 64 << 10

# The kubelet's defaults.
CREATION_SECONDS = 30.0
IDLE_SECONDS = 4 * 3600.0
# How often a client whose input is blocked is checked for having gone.
PROBE_SECONDS = 0.5
# How long input that is under way may take once the other side has said that it is done.
LAST_INPUT_SECONDS = 1.0
# How long a pod may be silent on a forwarded connection whose client has finished sending.
HALF_CLOSED_SECONDS = 30.0

"""The server's side of a SPDY/3.1 session, as far as Kubernetes uses it."""

from collections.abc import Callable, Mapping

from vkubelet.api.streaming import frames, limits
from vkubelet.api.streaming.channels import Channel
from vkubelet.api.streaming.errors import ProtocolError
from vkubelet.api.streaming.wires import Message, Wire

# Odd numbers are the client's, so it takes this ping for a stray answer. A real ping would stall
# a Go client: its answer waits behind the blocked input, and output waits behind the answer.
_PROBE = frames.Ping(0xFFFFFFFF)


class Stream(Channel):
    half_closes = True

    def __init__(self, wire: Wire, session: "Session", number: int) -> None:
        super().__init__(wire)
        self.number = number
        self._session = session

    def _post(self, data: bytes) -> None:
        self._session.post(frames.Data(self.number, data))

    def feed_reset(self) -> None:
        self.was_reset = self._output_ended = True
        self.feed_end()
        if self.on_reset:
            self.on_reset()

    def end_output(self) -> None:
        if not self._output_ended:
            self._session.post(frames.Data(self.number, b"", fin=True))
        super().end_output()

    def close(self) -> None:
        super().close()
        self._session.forget(self)

    def abort(self) -> None:
        if not self._output_ended:
            self._session.post(frames.Reset(self.number, frames.ResetStatus.CANCEL))
        self._output_ended = True
        self.close()


class Session:
    """`accept` says whether it takes a new stream. It must close those it takes, in the end."""

    def __init__(self, wire: Wire, accept: Callable[[Stream, Mapping[str, str]], bool]) -> None:
        self._wire = wire
        self._accept = accept
        self._encoder = frames.Encoder()
        self._streams: dict[int, Stream] = {}
        self._last_stream = 0
        self._leaving = False

    def post(self, frame: frames.Frame) -> None:
        self._wire.post(Message(self._encoder.encode(frame)))

    def forget(self, stream: Stream) -> None:
        self._streams.pop(stream.number, None)

    def probe(self) -> Message:
        return Message(self._encoder.encode(_PROBE))

    def say_goodbye(self) -> None:
        self._leaving = True
        self.post(frames.GoAway(self._last_stream))

    async def read(self) -> None:
        decoder = frames.Decoder()
        while (data := await self._wire.receive()) is not None:
            for frame in decoder.feed(data):
                # A Go client reads nothing after its GOAWAY, whatever the specification allows.
                if isinstance(frame, frames.GoAway):
                    return
                if not self._leaving:
                    self._handle(frame)
                await self._wire.make_room(self)
            await self._wire.make_room(self)

    def _handle(self, frame: frames.Frame) -> None:
        # Frames for an unknown stream are ignored: they cross our closing of it all the time.
        match frame:
            case frames.SynStream():
                self._open(frame)
            case frames.Data(number, data, fin) if number in self._streams:
                self._streams[number].feed(data)
                if fin:
                    self._streams[number].feed_end()
            case frames.Headers(number, fin=True) if number in self._streams:
                self._streams[number].feed_end()
            case frames.Reset(number) if number in self._streams:
                self._streams[number].feed_reset()
            case frames.Ping(number) if number % 2:
                self.post(frame)

    def _open(self, frame: frames.SynStream) -> None:
        if frame.stream % 2 == 0 or frame.stream <= self._last_stream:
            raise ProtocolError(f"Stream {frame.stream} cannot follow {self._last_stream}.")
        self._last_stream = frame.stream
        stream = Stream(self._wire, self, frame.stream)
        if len(self._streams) >= limits.OPEN_STREAMS or not self._accept(stream, frame.headers):
            self.post(frames.Reset(frame.stream, frames.ResetStatus.REFUSED_STREAM))
            return
        self._streams[frame.stream] = stream
        self.post(frames.SynReply(frame.stream, {}))
        if frame.fin:
            stream.feed_end()

"""A fake API server on loopback, which knows tokens, lists and watches."""

import asyncio
import json
import re

from aiohttp import web

from sluice.core.control import ports

_PATH = re.compile(r"/apis?(?:/[^/]*\.[^/]*)?/v\w+(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/(.*))?")


class FakeCluster:
    def __init__(self):
        self.users = {"admin-token": "admin"}
        self.allows = lambda user, verb, plural, namespace: True
        self.objects, self.requests, self.down = {}, [], False
        self._watches, self._version = {}, 0

    def put(self, plural, body):
        self._version += 1
        metadata = {"uid": "uid"} | body["metadata"] | {"resourceVersion": str(self._version)}
        body = body | {"metadata": metadata}
        self.objects[plural, metadata.get("namespace", ""), metadata["name"]] = body
        for queue, (kind, namespace) in self._watches.items():
            if kind == plural and namespace in (None, metadata.get("namespace")):
                queue.put_nowait({"type": "MODIFIED", "object": body})

    def serving(self, port):
        server = web.Server(self.handle, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        return ports.serving(runner, ports.Address("127.0.0.1", port), None)

    def end_watches(self):
        for queue in self._watches:
            queue.put_nowait(None)

    async def handle(self, request):
        user = self.users.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        namespace, plural, name = _PATH.fullmatch(request.path).groups()
        verb = "watch" if "watch" in request.query else request.method
        self.requests.append((user, verb, request.path_qs))
        if self.down or user is None:
            return web.json_response({"message": "no"}, status=503 if self.down else 401)
        if plural == "selfsubjectreviews":
            return web.json_response({"status": {"userInfo": {"username": user}}})
        if not self.allows(user, verb, plural, namespace):
            return web.json_response({"message": f"{user} cannot {verb} {plural}"}, status=403)
        if verb == "watch":
            return await self._watch(request, plural, namespace)
        if name:
            found = self.objects.get((plural, namespace, name))
            return web.json_response(
                found or {"message": "not found"}, status=200 if found else 404
            )
        items = [
            body
            for (kind, space, _), body in self.objects.items()
            if kind == plural and namespace in (None, space)
        ]
        metadata = {"resourceVersion": str(self._version)}
        return web.json_response({"items": items, "metadata": metadata})

    async def _watch(self, request, plural, namespace):
        self._watches[queue := asyncio.Queue()] = plural, namespace
        try:
            await (response := web.StreamResponse()).prepare(request)
            while event := await queue.get():
                await response.write(json.dumps(event).encode() + b"\n")
            return response
        finally:
            del self._watches[queue]

"""A bare watch, so that what is measured does not depend on Sluice's own."""

import json

import aiohttp

from sluice.core.errors import SluiceError


async def changes(credentials, kind):
    """Each state of each object of a kind, from the present ones on. Nothing here is deleted."""
    query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": "0"}
    connector = aiohttp.TCPConnector(ssl=credentials.ssl_context())
    forever = aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, timeout=forever) as session:
        while True:
            url = credentials.server + kind.path()
            async with session.get(url, params=query, raise_for_status=True) as response:
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR" and event["object"]["code"] == 410:
                        query["resourceVersion"] = "0"
                    elif event["type"] == "ERROR":
                        raise SluiceError(f"The watch of {kind.plural} failed: {event['object']}")
                    else:
                        query["resourceVersion"] = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] in ("ADDED", "MODIFIED"):
                        yield event["object"]


async def follow(credentials, kind, summary, into):
    """Keep a summary of each object, by name."""
    async for body in changes(credentials, kind):
        into[body["metadata"]["name"]] = summary(body)


def holds(body, type_):
    conditions = body.get("status", {}).get("conditions", [])
    return any((item["type"], item["status"]) == (type_, "True") for item in conditions)

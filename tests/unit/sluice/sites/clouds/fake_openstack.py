"""A fake of what the driver uses of Keystone, Nova, Glance and Cinder, after their API guides."""

import itertools
import json
import re
import uuid

import flask

PASSWORD = {"OS_USERNAME": b"ada", "OS_PASSWORD": b" s3cret \n"}
APPLICATION = {
    "OS_APPLICATION_CREDENTIAL_ID": b"app",
    "OS_APPLICATION_CREDENTIAL_SECRET": b"s3cret",
}
PAGE = 2

_PATHS = {"compute": "compute/v2.1", "image": "image", "volumev3": "volume/v3/p"}
# By action: the status that it needs, and the one that it leads to.
_ACTIONS = {
    "suspend": ("ACTIVE", "SUSPENDED"),
    "resume": ("SUSPENDED", "ACTIVE"),
    "os-stop": ("ACTIVE", "SHUTOFF"),
    "os-start": ("SHUTOFF", "ACTIVE"),
    "shelve": ("ACTIVE", "SHELVED_OFFLOADED"),
    "unshelve": ("SHELVED_OFFLOADED", "ACTIVE"),
    "createImage": ("ACTIVE", "ACTIVE"),
}


class FakeOpenStack:
    def __init__(self):
        self.servers, self.images, self.snapshots, self.tokens = {}, {}, set(), set()
        self.regions, self.quota, self.origin = ["north"], 10, None
        self.add_image("debian-13")
        self._numbers = itertools.count(1)
        self.application = app = flask.Flask(__name__)
        app.before_request(self._check_token)
        app.post("/identity/v3/auth/tokens")(self._log_in)
        app.get("/compute/v2.1/flavors")(self._flavors)
        app.get("/compute/v2.1/servers/detail")(self._list_servers)
        app.post("/compute/v2.1/servers")(self._create)
        app.delete("/compute/v2.1/servers/<key>")(self._delete)
        app.post("/compute/v2.1/servers/<key>/action")(self._act)
        app.get("/image/v2/images")(self._list_images)
        app.route("/image/v2/images/<key>", methods=["GET", "DELETE"])(self._image)
        app.route("/volume/v3/p/snapshots/<key>", methods=["GET", "DELETE"])(self._snapshot)

    def add_image(self, name, **properties):
        key = str(uuid.uuid4())
        self.images[key] = {"id": key, "name": name, "status": "active", **properties}

    def add_server(self, metadata, **more):
        key, number = str(uuid.uuid4()), next(self._numbers)
        addresses = [
            {"addr": f"2001:db8::{number}", "OS-EXT-IPS:type": "fixed"},
            {"addr": f"198.51.100.{number}", "OS-EXT-IPS:type": "floating"},
            {"addr": f"192.0.2.{number}", "OS-EXT-IPS:type": "fixed"},
        ]
        self.servers[key] = {
            "id": key,
            "metadata": metadata,
            "status": "ACTIVE",
            "created": f"2030-01-01T00:00:{number:02}Z",
            "addresses": {"private": addresses},
            **more,
        }
        return self.servers[key]

    def _check_token(self):
        request = flask.request
        known = request.headers.get("X-Auth-Token") in self.tokens
        return None if known or request.path.startswith("/identity") else ({}, 401)

    def _log_in(self):
        auth = flask.request.json["auth"]
        user = {"domain": {"name": "Default"}, "name": "ada", "password": " s3cret "}
        scope = {"project": {"domain": {"id": "default"}, "name": "physics"}}
        right = [({"user": user}, scope), ({"id": "app", "secret": "s3cret"}, None)]
        if (auth["identity"][auth["identity"]["methods"][0]], auth.get("scope")) not in right:
            return {"error": {"code": 401}}, 401
        origin, catalog = self.origin or flask.request.host_url, []
        for kind, path in _PATHS.items():
            place = {"interface": "public", "url": origin + path}
            endpoints = [place | {"region": self.regions[0]}]
            endpoints += [place | {"region": it, "url": f"{origin}{it}"} for it in self.regions[1:]]
            catalog.append({"type": kind, "endpoints": endpoints})
        self.tokens.add(token := f"s3cret{uuid.uuid4().hex}")
        body = {"token": {"expires_at": "2999-01-01T00:00:00.000000Z", "catalog": catalog}}
        return body, 201, {"X-Subject-Token": token}

    def _page(self, key, items):
        marker = flask.request.args.get("marker")
        start = [item["id"] for item in items].index(marker) + 1 if marker else 0
        page = {key: items[start : start + PAGE]}
        if len(page[key]) == PAGE:
            link = f"/a/wrong/path?marker={page[key][-1]['id']}"
            page |= {"next": link} if key == "images" else {f"{key}_links": [_next(link)]}
        return page

    def _flavors(self):
        names = ["tiny", "large", "small"]
        return self._page("flavors", [{"id": f"id-{name}", "name": name} for name in names])

    def _list_servers(self):
        return self._page("servers", list(reversed(self.servers.values())))

    def _create(self):
        wanted = flask.request.json["server"]
        if len(self.servers) >= self.quota:
            return {"forbidden": {"message": f"Quota exceeded for cores: {uuid.uuid4()}"}}, 403
        if not all(re.fullmatch("[-A-Za-z0-9_:. ]+", key) for key in wanted["metadata"]):
            return {"badRequest": {"message": "Invalid input for field metadata"}}, 400
        if {"name": "missing"} in wanted.get("security_groups", []):
            message = f"Unable to find security_group with name or id 'missing': {wanted}"
            return {"badRequest": {"message": message}}, 400
        server = self.add_server(wanted["metadata"], tags=wanted.get("tags", []), request=wanted)
        return {"server": {"id": server["id"]}}, 202

    def _delete(self, key):
        return "", 204 if self.servers.pop(key, None) else 404

    def _act(self, key):
        server, [(action, arguments)] = self.servers[key], flask.request.json.items()
        if server["status"] != _ACTIONS[action][0]:
            return {"conflictingRequest": {"message": f"Cannot '{action}' instance"}}, 409
        server["status"] = _ACTIONS[action][1]
        if action == "createImage":
            properties = arguments["metadata"]
            if "imageRef" not in server["request"]:
                self.snapshots.add(snapshot := str(uuid.uuid4()))
                properties["block_device_mapping"] = json.dumps([{"snapshot_id": snapshot}])
            self.add_image(arguments["name"], **properties)
        return "", 202

    def _list_images(self):
        wanted = {key: value for key, value in flask.request.args.items() if key != "marker"}
        found = [image for image in self.images.values() if image | wanted == image]
        return self._page("images", found)

    def _image(self, key):
        if key not in self.images:
            return "", 404
        return self.images[key] if flask.request.method == "GET" else (self.images.pop(key), 204)

    def _snapshot(self, key):
        if key not in self.snapshots:
            return "", 404
        if flask.request.method == "DELETE":
            self.snapshots.remove(key)
        return {"snapshot": {"id": key}}


def _next(link):
    return {"rel": "next", "href": link}

"""The disk from which cloud-init's NoCloud source reads a guest's settings."""

import io
import json

import pycdlib

from sluice.sites.drivers.interface import Order


def build(order: Order, mac: str) -> bytes:
    # By its hardware address, since guests of one golden image may share a machine ID.
    card = {"match": {"macaddress": mac}, "dhcp4": True, "dhcp-identifier": "mac"}
    files = {
        "user-data": order.user_data,
        "meta-data": json.dumps({"instance-id": order.id, "local-hostname": order.name}),
        "network-config": json.dumps({"version": 2, "ethernets": {"first": card}}),
    }
    image = pycdlib.PyCdlib()
    image.new(vol_ident="cidata", joliet=3, rock_ridge="1.09")
    for number, (name, text) in enumerate(files.items()):
        data = text.encode()
        content, short = io.BytesIO(data), f"/FILE{number}.;1"
        image.add_fp(content, len(data), short, name, f"/{name}", file_mode=0o100400)
    written = io.BytesIO()
    image.write_fp(written)
    image.close()
    return written.getvalue()

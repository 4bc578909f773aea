"""moto's EC2 server on loopback. It checks each signature against a key of its own IAM."""

import contextlib
import json
import os
from unittest import mock

from werkzeug.wrappers import Response

from sluice.core.resources.clouds import Ec2
from tests.unit.sluice.sites.clouds import serving

REGION = "eu-west-1"
# All that docs/clouds.md asks for.
ACTIONS = """
    RunInstances DescribeInstances TerminateInstances StopInstances StartInstances CreateTags
    CreateImage DescribeImages DeregisterImage DescribeSnapshots DeleteSnapshot
""".split()  # noqa: SIM905


def error(status, code):
    text = f"<Error><Code>{code}</Code><Message>s3cret {os.urandom(4).hex()}</Message></Error>"
    return Response(f"<Response><Errors>{text}</Errors></Response>", status)


class MotoCloud:
    def __init__(self, url, proxy):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.ec2.models import ec2_backends
        from moto.iam.models import iam_backends

        self.url, self.proxy = url, proxy
        self.backend = ec2_backends[DEFAULT_ACCOUNT_ID][REGION]
        self._iam = iam_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self.credentials = self.key_for(ACTIONS)
        self.image = self.backend.register_image("debian").id

    def key_for(self, actions):
        user = os.urandom(4).hex()
        allowed = {"Effect": "Allow", "Action": [f"ec2:{it}" for it in actions], "Resource": "*"}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [allowed]})
        self._iam.create_user(REGION, user)
        self._iam.put_user_policy(user, "sluice", policy)
        key = self._iam.create_access_key(user)
        return {
            "AWS_ACCESS_KEY_ID": key.access_key_id.encode(),
            "AWS_SECRET_ACCESS_KEY": key.secret_access_key.encode(),
        }

    def settings(self, **more):
        return Ec2(region=REGION, endpoint=self.url, **more)

    def alive(self):
        return [item for item in self.backend.all_instances() if item.state != "terminated"]

    def clear(self):
        self.proxy.reset()
        self.backend.reservations.clear()
        for image in self.backend.amis.keys() - {self.image}:
            self.backend.delete_snapshot(self.backend.amis.pop(image).ebs_snapshot.id)


@contextlib.contextmanager
def running():
    settings = {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false", "AWS_EC2_METADATA_DISABLED": "true"}
    with mock.patch.dict(os.environ, settings):
        from moto.core import enable_iam_authentication
        from moto.moto_server import werkzeug_app

        server = werkzeug_app.DomainDispatcherApplication(werkzeug_app.create_backend_app)
        proxy = serving.FaultyProxy(server)
        with serving.served(proxy) as url, enable_iam_authentication():
            yield MotoCloud(url, proxy)

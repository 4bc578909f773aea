import base64
import contextlib
import gzip
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from capi_provider.infrastructure import cloud_config
from capi_provider.infrastructure.cloud_config import InvalidBootstrapData

META = {"local_hostname": "host-3"}
CLEAN = """\
## template: jinja
#cloud-config
write_files:
- path: /etc/name
  permissions: '0640'
  content: |
    {{ ds.meta_data.local_hostname }}
runcmd:
- echo hi
"""


def read(data):
    return cloud_config.read({"value": data.encode() if isinstance(data, str) else data}, META)


def document(**keys):
    return "#cloud-config\n" + yaml.safe_dump(keys)


def content(plan):
    return base64.b64decode(plan.steps["files"][0]["data"])


def test_the_template_is_rendered_before_the_yaml_is_parsed():
    plan = read(CLEAN)
    assert (content(plan), plan.steps["files"][0]["mode"]) == (b"host-3\n", 0o640)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "\n\n" + CLEAN.replace("#cloud-config\n", "\n#cloud-config  \n\n") + "\n\n",
        CLEAN.replace("template: jinja", "Template: Jinja").replace("#cloud", "#Cloud"),
        CLEAN.replace("'0640'", "0640") + "bootcmd:\n",
    ],
    ids=["crlf", "bom", "blank lines", "letter case", "unquoted mode and empty key"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    assert read(saved).steps == read(CLEAN).steps


def test_braces_are_text_without_the_jinja_header():
    assert read(document(runcmd=["echo {{ x }}"])).steps["runcmd"] == "echo {{ x }}\n"


@given(st.binary(), st.sampled_from(["b64", "Base64", "gzip", "gz+b64", "gzip+base64"]))
def test_every_encoding_gives_the_bytes_back(data, encoding):
    packed = gzip.compress(data) if "gz" in encoding else data
    packed = base64.encodebytes(packed).decode() if "64" in encoding else packed
    file = {"path": "/f", "encoding": encoding, "content": packed}
    assert content(read(document(write_files=[file]))) == data


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1, max_size=4)
)
def test_a_list_command_keeps_its_words(words):
    script = read(document(runcmd=[["printf", r"%s\0", *words]])).steps["runcmd"]
    output = subprocess.run(["sh", "-c", script], capture_output=True).stdout
    assert output.decode().split("\0")[:-1] == words


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (document(ntp={"enabled": True}, fs_setup=[]), "ntp"),
        (document(write_files=[{"path": "/f", "defer": True}]), "write_files.0.defer"),
        (document(write_files=[{"path": "relative"}]), "write_files.0.path"),
        (document(users=[{"name": "-o"}]), "users.0.name"),
        (document(mounts=[["a\nb", "/c"]]), "mounts.0"),
        (document(packages=["--allow-unauthenticated"]), "packages.0"),
        ("#!/bin/sh\necho", "#cloud-config"),
        ("", "#cloud-config"),
        ("#cloud-config\nruncmd: [SECRET", "not valid YAML near line"),
        ("#cloud-config\nruncmd: SECRET", "runcmd"),
        ("#cloud-config\nruncmd: " + "[" * 500, "nests past 16"),
        ("#cloud-config\nbootcmd: &a [x]\nruncmd: *a", "alias"),
        ("## template: jinja\n#cloud-config\n{{ ds.meta_data.zone }}", "has local_hostname"),
        ("## template: jinja\n#cloud-config\n{{ ''.__class__.__mro__ }}", "SecurityError"),
        ("#cloud-config\n" + "#" * (5 << 20), "exceeds 4 MiB"),
        (b"#cloud-config\n\xff", "UTF-8"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_data_is_refused_with_its_cause_and_without_its_values(text, cause):
    with pytest.raises(InvalidBootstrapData, match=cause) as caught:
        read(text)
    assert "SECRET" not in str(caught.value)


def test_a_compressed_file_cannot_grow_without_limit():
    bomb = {"path": "/f", "encoding": "gzip", "content": gzip.compress(bytes(5 << 20))}
    with pytest.raises(InvalidBootstrapData, match="larger than 4 MiB"):
        read(document(write_files=[bomb]))


def test_ignition_is_refused():
    with pytest.raises(InvalidBootstrapData, match="not cloud-config"):
        cloud_config.read({"value": b"{}", "format": b"ignition"}, META)


def test_echoed_secrets_are_redacted():
    key = "c2VjcmV0c2VjcmV0c2VjcmV0"
    plan = read(document(write_files=[{"path": "/k", "content": key, "permissions": "0600"}]))
    assert plan.redact(f"{key} abcdef.0123456789abcdef stays") == "[redacted] [redacted] stays"


FIELDS = st.sampled_from([*cloud_config.SUPPORTED_KEYS, "path", "content", "name", "encoding"])
TREES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.just("/p"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=3),
)


@given(TREES.map(yaml.safe_dump) | st.text(), st.sampled_from(["", "## template: jinja\n"]))
def test_any_document_gives_a_plan_or_a_clear_error(body, header):
    with contextlib.suppress(InvalidBootstrapData):
        assert set(read(f"{header}#cloud-config\n{body}").steps) >= {"files", "runcmd"}

"""`sluice dashboard`."""

from typing import Annotated

import typer

from sluice.cli import daemons, options
from sluice.core import local_lab
from sluice.core.errors import SluiceError
from sluice.core.kube.credentials import Given


def dashboard(
    address: Annotated[
        str, typer.Option(metavar="[HOST]:PORT", help="Beyond loopback, this needs --bearer.")
    ] = "127.0.0.1:8780",
    bearer: Annotated[
        bool, typer.Option("--bearer", help="Have no identity: each visitor brings a token.")
    ] = False,
    name: Annotated[
        list[str] | None, typer.Option(help="With --bearer, a host name that browsers use for it.")
    ] = None,
    cert_dir: daemons.MetricsCertDir = None,
    health_address: daemons.HealthAddress = "",
    log_format: daemons.Logs = daemons.LogFormat.TEXT,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Serve a page that shows the pool, and acts on it with the visitor's own rights."""
    daemons.set_up(log_format, verbose=False)
    from sluice.core.control.ports import Address
    from sluice.dashboard import server
    from sluice.dashboard.settings import Settings

    if (listen := Address.parse("--address", address)) is None:
        raise SluiceError("--address needs a port, as in 127.0.0.1:8780.")
    in_pod = Given.in_pod() if bearer and kubeconfig is None else None
    credentials = in_pod or options.credentials(kubeconfig)
    settings = Settings(
        credentials=credentials,
        address=listen,
        namespace=namespace,
        bearer=bearer,
        names=tuple(map(_host_name, name or ())),
        certificates=cert_dir,
        health=Address.parse("--health-address", health_address),
        in_lab=local_lab.serves(credentials.server),
    )
    server.run(settings, lambda line: print(line, flush=True))


def _host_name(text: str) -> str:
    import pydantic

    from sluice.core.resources import base

    try:
        name: str = pydantic.TypeAdapter(base.Address).validate_python(text)
        if name.count(":") != 1:
            return name
    except pydantic.ValidationError:
        pass
    raise SluiceError(f"--name is {text!r}. Give only a host name or an address, with no port.")

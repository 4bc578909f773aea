# All of Sluice's processes. sluice/lab/build/product.py builds the same without an engine.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS runtime
# Ansible runs ssh, whose orphans tini reaps. The libvirt driver runs virsh.
# Debian's stable release pins the versions.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates libstdc++6 libvirt-clients openssh-client python3 tini \
    && rm -rf /var/lib/apt/lists/*
# ssh refuses to run as an account that has no name.
RUN echo 'sluice:x:65532:65532::/tmp:/usr/sbin/nologin' >>/etc/passwd \
    && echo 'sluice:x:65532:' >>/etc/group

FROM runtime AS build
# hadolint ignore=DL3008,DL3009
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip
COPY . /source
RUN python3 -m venv --without-pip /opt/sluice \
    && pip --python /opt/sluice install --no-cache-dir \
        --constraint /source/hack/requirements.txt '/source[sim,clouds]'

FROM runtime
COPY --from=build /opt/sluice /opt/sluice
# Only /tmp needs to be writable.
ENV PATH=/opt/sluice/bin:/usr/bin HOME=/tmp LANG=C.UTF-8 NUMBA_CACHE_DIR=/tmp/numba
USER 65532:65532
ENTRYPOINT ["tini", "--", "sluice"]

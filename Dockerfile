# A runner that needs no privilege. docs/deploying.md says how to use it.
FROM debian:12-slim AS system
# Debian removes a version from its archive when it issues a fix, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates curl git libseccomp2 make media-types python3-venv tini tzdata \
    && rm -rf /var/lib/apt/lists/*

FROM system AS build
COPY constraints.txt pyproject.toml README.md /source/
COPY src /source/src
RUN python3 -m venv /opt/actwarden \
    && /opt/actwarden/bin/pip install --quiet --no-cache-dir --constraint /source/constraints.txt \
        '/source[runner,science]' pytest

FROM system
COPY --from=build /opt/actwarden /opt/actwarden
RUN useradd --uid 10001 --user-group --create-home runner
ENV PATH=/opt/actwarden/bin:$PATH LANG=C.UTF-8
USER 10001:10001
WORKDIR /home/runner
EXPOSE 8765
# The first process inherits every orphan, and tini reaps them.
ENTRYPOINT ["tini", "--", "actwarden", "runner"]

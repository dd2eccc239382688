# From the repository's root: docker build -f deploy/Dockerfile -t schedsup .

# Any image with /bin/sh, and Python 3.11 or later with venv.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
# For a package mirror. They stay out of the final image.
ARG PIP_INDEX_URL
ARG PIP_CERT
ARG EXTRAS=apprise,mcp,postgres
COPY . /src
RUN python3 -m venv /opt/schedsup \
 && /opt/schedsup/bin/pip install --quiet --no-cache-dir -c /src/constraints.txt "/src[${EXTRAS}]"

FROM ${BASE}
COPY --from=build /opt/schedsup /opt/schedsup
# A link, so that a job's `python3` is the base's, and not schedsup's own.
RUN mkdir -p /usr/local/bin /etc/schedsup /var/lib/schedsup \
 && ln -s /opt/schedsup/bin/schedsup /usr/local/bin/schedsup \
 && echo 'schedsup:x:10001:10001::/var/lib/schedsup:/bin/sh' >> /etc/passwd \
 && echo 'schedsup:x:10001:' >> /etc/group \
 && chown 10001:10001 /var/lib/schedsup
# The volume is also the home folder, so that an agent's conversations last as long as the state.
ENV HOME=/var/lib/schedsup SCHEDSUP_STATE_DIR=/var/lib/schedsup/state
VOLUME /var/lib/schedsup
# schedules.toml or schedsup.yaml is looked for here.
WORKDIR /etc/schedsup
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["schedsup", "health"]
ENTRYPOINT ["schedsup"]
CMD ["run"]

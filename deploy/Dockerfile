# From the repository's root: docker build -f deploy/Dockerfile -t custos .
FROM python:3.11-slim AS build
ARG EXTRAS=cedar,otel
COPY . /src
RUN python -m venv /opt/custos && /opt/custos/bin/pip install --no-cache-dir "/src[${EXTRAS}]"

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home custos && install -d -o custos -g custos -m 700 /var/lib/custos
COPY --from=build /opt/custos /opt/custos
ENV PATH=/opt/custos/bin:$PATH CUSTOS_HOME=/var/lib/custos PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/custos
VOLUME /var/lib/custos
EXPOSE 8787
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8787); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["custos"]
CMD ["serve", "--host", "0.0.0.0"]

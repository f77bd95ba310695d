# One image for every role. From the repository's root: docker build -f ops/Dockerfile -t lapse .
FROM python:3.15-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY schemas schemas
COPY runtime runtime
COPY producer producer
COPY worker worker
COPY app app
RUN python -m venv /opt/lapse \
    && /opt/lapse/bin/pip install --no-cache-dir --only-binary :all: -c constraints.txt ".[registry]"

FROM python:3.15-slim
COPY --from=build /opt/lapse /opt/lapse
ENV PATH=/opt/lapse/bin:$PATH PYTHONUNBUFFERED=1 LAPSE_HTTP_HOST=0.0.0.0 LAPSE_HTTP_PORT=8480
# LAPSE_APP is imported from here.
WORKDIR /app
USER 65532:65532
EXPOSE 8480
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', os.environ['LAPSE_HTTP_PORT']); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["lapse"]
CMD ["--help"]

# Build from the repository's root: docker build -f infra/Dockerfile -t plait .
FROM python:3.13-slim AS build
# Add what your graphs import, such as anthropic, openai or mcp; or say `all`.
ARG EXTRAS=serve,metrics,tracing
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY actors actors
RUN python -m venv /opt/plait \
    && /opt/plait/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM python:3.13-slim
# A new volume at /data takes this folder's owner.
RUN useradd --no-log-init --uid 10001 --home-dir /app --create-home plait \
    && install -d -o plait -g plait /data
COPY --from=build /opt/plait /opt/plait
ENV PATH=/opt/plait/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
COPY examples examples
USER 10001
# The console, and a worker's probes and metrics.
EXPOSE 8765 9464
CMD ["plait", "--help"]

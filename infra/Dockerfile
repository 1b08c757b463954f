# Build from the repository's root: docker build -f infra/Dockerfile .
FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY actors actors
RUN python -m venv /opt/plait \
    && /opt/plait/bin/pip install --no-cache-dir --constraint constraints.txt ".[all]"

FROM python:3.13-slim
RUN useradd --uid 10001 --home-dir /app --create-home plait
COPY --from=build /opt/plait /opt/plait
ENV PATH=/opt/plait/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
COPY --chown=plait examples examples
USER 10001
CMD ["plait", "--help"]

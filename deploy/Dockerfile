FROM python:3.11-slim
COPY pyproject.toml README.md /source/
COPY tracker /source/tracker
COPY engine /source/engine
COPY migrations /source/migrations
RUN pip install --no-cache-dir "/source[postgres]" "mlflow[auth]>=3.19" \
    && useradd --create-home tracker \
    && install -d -o tracker /artifacts
USER tracker
WORKDIR /home/tracker

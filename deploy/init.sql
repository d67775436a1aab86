-- Run once by psql, as the superuser, on an empty server. Passwords come from the environment.
\set ON_ERROR_STOP on
\getenv tracker_password TRACKER_PASSWORD
\getenv mlflow_password MLFLOW_PASSWORD
\getenv analyst_password ANALYST_PASSWORD

CREATE ROLE tracker LOGIN PASSWORD :'tracker_password';
CREATE ROLE mlflow LOGIN PASSWORD :'mlflow_password';
CREATE ROLE analyst LOGIN PASSWORD :'analyst_password';
ALTER ROLE analyst SET statement_timeout = '5min';

-- MLflow owns tables named alembic_version and runs, so it needs a database of its own.
CREATE DATABASE tracker OWNER tracker;
CREATE DATABASE mlflow OWNER mlflow;
REVOKE ALL ON DATABASE tracker, mlflow FROM PUBLIC;
GRANT CONNECT ON DATABASE tracker TO analyst;

\connect tracker
-- Covers the tables and views of every later migration too.
ALTER DEFAULT PRIVILEGES FOR ROLE tracker GRANT SELECT ON TABLES TO analyst;

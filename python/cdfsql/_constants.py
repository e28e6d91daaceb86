"""CDF limits shared by the Spark and Databricks integrations."""

# CDF's default limit on a project's concurrent instance queries.
PROJECT_CONCURRENCY_LIMIT = 8

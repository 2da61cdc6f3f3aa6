# Inputs or a store on an S3-compatible server, such as MinIO. Amazon's own needs no config.
# Credentials come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a profile or a role.
storage_options:
  s3:
    endpoint_url: ${S3_ENDPOINT}

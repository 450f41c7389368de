"""Creates the bucket of OPFORGE_STORAGE, or of the S3 URI given, unless it exists. It is safe to repeat."""

import os
import sys
from urllib.parse import urlsplit

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError


def set_up(bucket: str) -> str:
    # Enough attempts to wait for a server that starts at the same time.
    s3 = boto3.client("s3", config=Config(retries={"mode": "standard", "max_attempts": 8}))
    try:
        s3.head_bucket(Bucket=bucket)
        return "exists, and was left as it is"
    except ClientError as error:
        if error.response["Error"]["Code"] not in ("404", "NoSuchBucket"):
            raise
    region = s3.meta.region_name
    place = (
        {} if region in ("us-east-1", "aws-global") else {"CreateBucketConfiguration": {"LocationConstraint": region}}
    )
    s3.create_bucket(Bucket=bucket, **place)
    if not os.environ.get("AWS_ENDPOINT_URL"):
        # On AWS, the parts of an upload that a killed job leaves are invisible, and billed for ever.
        rule = {"Status": "Enabled", "Filter": {}, "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 2}}
        s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": [rule]})
    return "was created"


uri = urlsplit(sys.argv[1] if len(sys.argv) > 1 else os.environ.get("OPFORGE_STORAGE", ""))
if uri.scheme != "s3" or not uri.netloc:
    sys.exit("Give an s3://BUCKET URI, or set OPFORGE_STORAGE to one.")
try:
    print(f"The bucket {uri.netloc} {set_up(uri.netloc)}.")
except (BotoCoreError, ClientError) as error:
    sys.exit(f"The bucket {uri.netloc} cannot be set up: {error}")

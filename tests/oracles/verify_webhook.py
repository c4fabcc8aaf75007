"""Fails unless the reference library of Standard Webhooks accepts a request: SECRET HEADERS_AS_JSON BODY"""

import json
import sys

from standardwebhooks import Webhook

secret, headers, body = sys.argv[1:]
Webhook(secret).verify(body, json.loads(headers))

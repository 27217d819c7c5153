"""The bodies and parameters of requests and responses. /openapi.json is made from them."""

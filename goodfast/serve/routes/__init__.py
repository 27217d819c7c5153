"""The service's requests, by subject. Each function's docstring is its description in /openapi.json."""

"""OpenAI's HTTP API and the web page. All but `limits` and `address` need the `serve` extra."""

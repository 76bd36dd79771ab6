"""Tools from an OpenAPI or Swagger document."""

# The conformance scenarios that do not apply to skilld, and so fail. If one passes, the test fails.
server:
  # skilld declares no completions, logging or resource subscriptions.
  - completion-complete
  - tools-call-with-logging
  - resources-subscribe
  - resources-unsubscribe

  # Its results hold text, pictures and links, and its prompts only text.
  - tools-call-audio
  - tools-call-embedded-resource
  - tools-call-mixed-content
  - prompts-get-embedded-resource
  - prompts-get-with-image

  # It asks nothing of a client: no sampling, elicitation or roots.
  - tools-call-sampling
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  - input-required-result-basic-elicitation
  - input-required-result-basic-sampling
  - input-required-result-basic-list-roots
  - input-required-result-request-state
  - input-required-result-multiple-input-requests
  - input-required-result-multi-round
  - input-required-result-missing-input-response
  - input-required-result-validate-input
  - input-required-result-non-tool-request
  - input-required-result-result-type
  - input-required-result-tampered-state
  - input-required-result-capability-check
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400

  # These need a tool with the suite's own schema, and one with a parameter that is sent as a header.
  - json-schema-2020-12
  - http-custom-header-server-validation

  # Resuming a broken stream is optional, and 2026-07-28 has dropped it.
  - server-sse-polling

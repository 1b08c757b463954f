# The manual as a site. `.venv/bin/mkdocs serve` shows it, and `mkdocs build` writes it to site/.
site_name: Plait
site_description: A runtime for durable agent graphs
strict: true
use_directory_urls: false
hooks:
  - scripts/manual/hooks.py
watch:
  - README.md
  - CHANGELOG.md

theme:
  name: material
  font: false # The reader's own fonts, so that a page asks no other host for anything.
  icon:
    logo: material/transit-connection-variant
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css:
  - site.css

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

not_in_nav: |
  /repository/

nav:
  - Start here:
      - Overview: index.md
      - concepts.md
      - choosing.md
      - adopt.md
      - tutorial.md
  - Guides:
      - Bring an agent that you have:
          - LangGraph: adopt-langgraph.md
          - Pydantic AI: adopt-pydantic-ai.md
          - OpenAI Agents SDK: adopt-openai-agents.md
          - langgraph.md
      - Write an agent:
          - agents.md
          - teams.md
          - models.md
          - integrations.md
          - retrieval.md
      - Write a process:
          - graphs.md
          - flows.md
          - state.md
          - parallel.md
          - long-steps.md
      - Wait for a person or a time:
          - waits.md
          - schedules.md
      - Handle failures:
          - Failures and doubts: failures.md
          - transactions.md
      - Test:
          - crashtest.md
          - testing.md
      - Start and steer runs:
          - running.md
          - control.md
          - console.md
      - Serve users:
          - streaming.md
          - chat.md
          - files.md
          - tenants.md
          - limits.md
      - Deploy:
          - production.md
          - servers.md
          - Changing your code: deploys.md
      - Operate:
          - monitoring.md
          - traces.md
          - backup.md
          - upgrading.md
      - Show what happened:
          - replay.md
          - Signed logs: audit.md
          - publishing.md
      - Protect personal data:
          - retention.md
          - encryption.md
  - Reference:
      - Python API: python-api.md
      - Command line: cli.md
      - HTTP API: api.md
      - reference.md
      - The log's format: repository/schemas/README.md
      - Examples: repository/examples/index.md
      - Judging Plait:
          - comparison.md
          - guarantees.md
          - performance.md
      - The project:
          - Changelog: repository/CHANGELOG.md
          - architecture.md
          - contributing.md

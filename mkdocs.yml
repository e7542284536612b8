site_name: durable
site_description: Decorators that make AI agents survive crashes.
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., adapters]
          options:
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            filters: ["!^_"]
nav:
  - Home: index.md
  - Start:
      - quickstart.md
      - concepts.md
      - guarantees.md
  - Guides:
      - values.md
      - concurrency.md
      - retries.md
      - approvals.md
      - who-decides.md
      - transactions.md
      - serving.md
      - conversations.md
      - recovery.md
      - limits.md
      - schedules.md
      - budgets.md
      - code-changes.md
      - decorators.md
      - testing.md
      - notebooks.md
  - Patterns:
      - patterns/timers.md
      - patterns/signals.md
      - patterns/child-runs.md
      - patterns/compensation.md
      - patterns/cancel.md
      - patterns/fork.md
      - patterns/export-and-prune.md
  - Frameworks:
      - tools.md
      - langchain.md
      - langgraph.md
      - openai-agents.md
      - pydantic-ai.md
      - praisonai.md
  - Operating:
      - stores.md
      - postgres.md
      - platforms.md
      - cli.md
      - audit.md
      - console.md
      - tracing.md
      - fleet.md
  - Reference:
      - api.md
      - format.md
      - performance.md
      - architecture.md

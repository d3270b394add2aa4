# `make docs` builds the manual into site/, and fails on a broken link.
site_name: sarto
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
extra_css: [manual.css]
hooks: [tools/site_links.py]
markdown_extensions:
  - toc:
      slugify: !!python/name:markdown.extensions.toc.slugify_unicode
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - README.md
  - Tutorials:
      - tutorials/researcher.md
      - tutorials/consortium.md
  - Your data:
      - your-data.md
      - checking-data.md
      - text.md
      - images-and-custom-data.md
      - outcomes.md
  - Training:
      - models.md
      - pretrained.md
      - comparing.md
      - engines.md
      - clusters.md
  - After a run:
      - report.md
      - using-models.md
      - study.md
  - Deploying:
      - deploying.md
      - edge-devices.md
      - slow-links.md
      - onboarding.md
  - Privacy and trust:
      - site-it.md
      - privacy.md
      - robustness.md
  - Extending:
      - own-method.md
      - learners-and-tasks.md
  - Algorithms:
      - algorithms/README.md
      - algorithms/stack.md
      - algorithms/glm.md
      - algorithms/trees.md
      - algorithms/ditto.md
      - algorithms/dapa.md
      - algorithms/fjord.md
      - algorithms/pfeddsh.md
      - algorithms/cordial.md
  - Baselines:
      - algorithms/apfl.md
      - algorithms/cfl.md
      - algorithms/fedala.md
      - algorithms/fedavg.md
      - algorithms/feddbe.md
      - algorithms/feddistill.md
      - algorithms/fedper.md
      - algorithms/fedprox.md
      - algorithms/fedrep.md
      - algorithms/fedrod.md
      - algorithms/fedselect.md
      - algorithms/fedweit.md
      - algorithms/finetune.md
      - algorithms/heterofl.md
      - algorithms/ifca.md
      - algorithms/knnper.md
      - algorithms/local.md
      - algorithms/pefll.md
      - algorithms/pfedhn.md
      - algorithms/pooled.md
      - algorithms/scaffold.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/python.md
      - configuration.md
      - formats.md
      - data-sets.md
      - run-folder.md
      - secure-aggregation.md
      - privacy-guarantee.md
  - Results:
      - results/tables.md
      - benchmarks.md
      - algorithms/compared.md
      - results/pretrained.md
      - results/onboarding.md
      - results/attacks.md
      - results/privacy.md
      - speed.md
      - results/deployment.md
      - results/clusters.md

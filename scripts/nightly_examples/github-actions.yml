# .github/workflows/tune.yml, for a self-hosted runner with a GPU and the bundle unpacked in /opt/tunefork.
name: tune
on:
  schedule:
    - cron: "30 1 * * *"
  workflow_dispatch:
concurrency: tune
jobs:
  nightly:
    runs-on: [self-hosted, gpu]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      # The results stay outside the checkout, which is cleaned, so that each night resumes from the last.
      - name: Tune
        run: /opt/tunefork/bin/tune-nightly nightly.lua --out "$HOME/tunefork-results"
      - name: Summarise
        if: always()
        run: |
          cat "$HOME/tunefork-results/report.md" >> "$GITHUB_STEP_SUMMARY"
          cp -r "$HOME/tunefork-results/report.html" "$HOME/tunefork-results/nightly/tonight" .
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: tuning
          path: |
            report.html
            tonight/
            include/

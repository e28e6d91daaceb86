name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked cargo-deny && cargo deny fetch && scripts/check-dependencies

  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, architecture: x86_64 }
          - { runner: ubuntu-24.04-arm, architecture: aarch64 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      # Node.js builds the workbench's page. The build container sees only the checkout, so it is copied there.
      - uses: actions/setup-node@v4
        with:
          node-version: 26
      - run: mkdir -p target && cp -a "$(dirname "$(command -v node)")/.." target/node
      # Built against glibc 2.28, which Databricks' oldest serverless environment can load.
      - uses: PyO3/maturin-action@v1
        with:
          manylinux: "2_28"
          rust-toolchain: "1.100"
          args: --release --locked --out dist
          before-script-linux: |
            dnf install --assumeyes libatomic
            export PATH="$PWD/target/node/bin:$PATH"
            cargo build --release --locked --bin cdfsql
            mkdir -p dist
            tar -czf "dist/cdfsql-linux-${{ matrix.architecture }}.tar.gz" LICENSE -C target/release cdfsql
      - name: Run the demo from the binary and from the wheel
        run: |
          tar -xzf dist/*.tar.gz cdfsql && ./cdfsql demo
          python3 -m venv /tmp/wheel && /tmp/wheel/bin/pip install dist/*.whl && /tmp/wheel/bin/cdfsql demo
          for command in ./cdfsql /tmp/wheel/bin/cdfsql; do
            timeout --preserve-status 5 "$command" demo --ui --no-open | grep '#token='
          done
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.architecture }}
          path: dist

  publish:
    needs: [dependencies, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --title "$GITHUB_REF_NAME"
        env:
          GH_TOKEN: ${{ github.token }}

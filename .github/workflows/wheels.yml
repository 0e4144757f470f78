name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: "1.100"
          manylinux: "2_28"
          args: --release --out dist
      - name: Run the example from the wheel, outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          pip install "$GITHUB_WORKSPACE"/dist/*.whl
          allkin run "$GITHUB_WORKSPACE/config/example" -o db
          allkin verify --db db
          allkin msa --db db --family 1 -o family.afa
      - uses: actions/upload-artifact@v5
        with:
          name: wheel-${{ matrix.runner }}
          path: dist

# Builds a matrix of wheels without a GPU, and publishes them as a package index on GitHub Pages.
# A job may run for six hours. Each round stops in time, and the next resumes from its cache.
name: Wheelhouse

on: workflow_dispatch

permissions:
  contents: read

env:
  PACKAGE: flash-attn==2.8.3
  ARCHS: 8.0;9.0
  TIME_LIMIT: 330m
  FATWOOD_CACHE_SIZE: 2G # A repository's caches share 10 GB.

jobs:
  round-1:
    runs-on: ubuntu-24.04
    strategy: &matrix
      fail-fast: false
      matrix:
        python: ["3.13", "3.14"]
        torch: ["2.14.1", "2.16.0"]
    steps: &round
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          # The last is the default, and runs fatwood.
          python-version: |
            ${{ matrix.python }}
            3.15
      - &install
        name: Install fatwood
        run: pip install ./fatwood # Your copy of fatwood's source.
      - uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/cache
          key: ${{ matrix.python }}-${{ matrix.torch }}-${{ github.run_id }}-${{ github.run_attempt }}-${{ github.job }}
          restore-keys: ${{ matrix.python }}-${{ matrix.torch }}-
      - name: Build
        env:
          FATWOOD_CACHE: ${{ runner.temp }}/cache
          PYTHON: ${{ matrix.python }}
          TORCH: ${{ matrix.torch }}
          IS_LAST: ${{ github.job == 'round-3' }}
        run: |
          SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
          export SOURCE_DATE_EPOCH
          status=0
          timeout --kill-after=60 "$TIME_LIMIT" \
            fatwood build "$PACKAGE" --python "$PYTHON" --torch "$TORCH" \
            --arch "$ARCHS" --manylinux || status=$?
          # 124 means that the time is up.
          if [ "$status" = 124 ] && [ "$IS_LAST" = false ]; then status=0; fi
          exit "$status"
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: ${{ runner.temp }}/cache
          key: ${{ matrix.python }}-${{ matrix.torch }}-${{ github.run_id }}-${{ github.run_attempt }}-${{ github.job }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.python }}-${{ matrix.torch }}
          path: dist/*.whl
          if-no-files-found: ignore
          overwrite: true

  round-2:
    needs: round-1
    runs-on: ubuntu-24.04
    strategy: *matrix
    steps: *round

  round-3:
    needs: round-2
    runs-on: ubuntu-24.04
    strategy: *matrix
    steps: *round

  publish:
    needs: round-3
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pages: write
      id-token: write
    environment: github-pages
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - *install
      - uses: actions/download-artifact@v5
        with:
          pattern: wheels-*
          merge-multiple: true
          path: dist
      - run: fatwood export index dist
      - uses: actions/upload-pages-artifact@v4
        with:
          path: dist
      - uses: actions/deploy-pages@v4

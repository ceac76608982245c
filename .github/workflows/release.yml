# Set the repository's variable REGISTRY, such as registry.example.com/team. The secrets REGISTRY_USER and
# REGISTRY_PASSWORD are needed for any registry but GitHub's own.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  release:
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - name: Check the tag and the registry
        run: |
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml || { echo "the tag is not the version"; exit 1; }
          test -n "$REGISTRY" || { echo "set the variable REGISTRY"; exit 1; }
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Install helm and syft
        run: |
          micromamba create -qy -p "$RUNNER_TEMP/tools" -c conda-forge kubernetes-helm syft
          echo "$RUNNER_TEMP/tools/bin" >>"$GITHUB_PATH"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Log in, also for helm, skopeo and syft
        env:
          NAME: ${{ secrets.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: docker login "${REGISTRY%%/*}" --username "$NAME" --password-stdin <<<"$PASSWORD"
      - run: make release REGISTRY="$REGISTRY"
      - name: Attach the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes "See CHANGELOG.md before you upgrade."

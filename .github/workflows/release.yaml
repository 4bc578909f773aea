# docs/installing.md, under "Publishing a release", has the variables and the secret that this needs.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: hack/test unit

  publish:
    needs: test
    # Its image has Docker, Helm, gh and Python 3.12.
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      REGISTRY_USER: ${{ vars.REGISTRY_USER }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Name the image and the chart's repository
        run: |
          : "${REGISTRY:?Set the repository variable REGISTRY to the host of a registry}"
          : "${REGISTRY_USER:?Set the repository variable REGISTRY_USER}"
          echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "CHARTS=oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts" >>"$GITHUB_ENV"
      - name: Check the tag, and write the assets
        run: |
          hack/setup
          PATH=$PWD/.venv/bin:$PATH hack/package-release "$GITHUB_REF_NAME" "$IMAGE" \
            "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$RUNNER_TEMP/assets"
      - name: Build the image
        run: |
          docker build --file Containerfile --tag "$IMAGE:$GITHUB_REF_NAME" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker run --rm "$IMAGE:$GITHUB_REF_NAME" version
      - name: Push the image and the chart
        env:
          # The job's own token goes to the registry only if the variable asks for that.
          PASSWORD: ${{ vars.REGISTRY_USER == 'github-actions' && github.token || secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          helm registry login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          docker push "$IMAGE:$GITHUB_REF_NAME"
          helm push "$RUNNER_TEMP"/assets/sluice-*.tgz "$CHARTS"
      # Last, so that clusterctl never finds a version whose image is missing.
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" "$RUNNER_TEMP"/assets/* --verify-tag \
            --repo "$GITHUB_REPOSITORY" --title "$GITHUB_REF_NAME" --notes-file CHANGELOG.md

name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Compare the tag with the crates and the chart
        id: names
        env:
          OWNER: ${{ github.repository_owner }}
        run: |
          version=${GITHUB_REF_NAME#v}
          expect() {
            grep -qxF "$2" "$1" || { echo "::error file=$1::The tag needs the line: $2"; exit 1; }
          }
          expect Cargo.toml "version = \"$version\""
          expect deploy/chart/Chart.yaml "version: $version"
          expect deploy/chart/Chart.yaml "appVersion: $version"
          echo "version=$version" >> "$GITHUB_OUTPUT"
          echo "registry=ghcr.io/${OWNER,,}" >> "$GITHUB_OUTPUT"

  ci:
    needs: version
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yaml

  # Compiling runs the dependencies' build scripts, so this job may publish nothing.
  build:
    needs: version
    strategy:
      matrix:
        cloud: [mock, exoscale, gcp, aws]
        arch: [amd64, arm64]
    runs-on: ${{ matrix.arch == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      CLOUD: ${{ matrix.cloud }}
      ARCH: ${{ matrix.arch }}
      VERSION: ${{ needs.version.outputs.version }}
      REGISTRY: ${{ needs.version.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image, and take the binary from it
        run: |
          name=trimtab-$CLOUD
          image=$REGISTRY/$name:$VERSION-$ARCH
          docker build --build-arg "CLOUD=$CLOUD" --tag "$image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" .
          docker run --name built "$image" --version
          docker cp built:/trimtab "$name"
          mkdir -p out/dist out/images
          tar -czf "out/dist/$name-$VERSION-linux-$ARCH.tar.gz" "$name" LICENSE
          docker save --output "out/images/$name-$ARCH.tar" "$image"
      - name: List the image's packages
        uses: anchore/sbom-action@v0
        with:
          image: ${{ env.REGISTRY }}/trimtab-${{ env.CLOUD }}:${{ env.VERSION }}-${{ env.ARCH }}
          output-file: out/dist/trimtab-${{ env.CLOUD }}-${{ env.VERSION }}-image-${{ env.ARCH }}.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - uses: actions/upload-artifact@v4
        with:
          name: out-${{ matrix.cloud }}-${{ matrix.arch }}
          path: out
          retention-days: 7

  package:
    needs: version
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    env:
      VERSION: ${{ needs.version.outputs.version }}
      REGISTRY: ${{ needs.version.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Package the chart and the manifests
        run: |
          mkdir -p out/dist out/chart
          sed -i "s|^  registry: \"\"$|  registry: $REGISTRY|" deploy/chart/values.yaml
          grep -qxF "  registry: $REGISTRY" deploy/chart/values.yaml
          helm package deploy/chart --destination out/chart
          for cloud in mock exoscale gcp aws; do
            manifest=out/dist/trimtab-$cloud-$VERSION.yaml
            sed -E "s|(image: \"?)(trimtab-$cloud:)|\1$REGISTRY/\2|" "deploy/manifests/$cloud/trimtab.yaml" > "$manifest"
            grep -qF "$REGISTRY/trimtab-$cloud:$VERSION" "$manifest"
            cp "deploy/manifests/$cloud/safe-rollouts.yaml" "out/dist/trimtab-$cloud-safe-rollouts-$VERSION.yaml"
          done
      - name: List the crates
        uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          output-file: out/dist/trimtab-${{ env.VERSION }}-crates.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - uses: actions/upload-artifact@v4
        with:
          name: out-package
          path: out
          retention-days: 7

  publish:
    needs: [version, ci, build, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.version.outputs.version }}
      REGISTRY: ${{ needs.version.outputs.registry }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: out-*
          merge-multiple: true
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Push the images and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          for cloud in mock exoscale gcp aws; do
            image=$REGISTRY/trimtab-$cloud:$VERSION
            for arch in amd64 arm64; do
              docker load --input "images/trimtab-$cloud-$arch.tar"
              docker push "$image-$arch"
            done
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
          helm push "chart/trimtab-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Create the release
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          cp ../chart/*.tgz .
          sha256sum trimtab-* > SHA256SUMS
          flags=(--verify-tag --generate-notes)
          if [[ $VERSION == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" trimtab-* SHA256SUMS

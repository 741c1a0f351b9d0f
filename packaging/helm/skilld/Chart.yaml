apiVersion: v2
name: skilld
description: Keeps AI agents' skills, and runs their scripts in throwaway pods
# `make dist` sets both to the release's.
version: 0.0.0
appVersion: 0.0.0
# The first with ValidatingAdmissionPolicy.
kubeVersion: ">=1.30.0-0"

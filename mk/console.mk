# The console's tests, which need Debian's chromium.

.PHONY: test-console console-picture tool-axe

test-console: tool-axe ## Test the console in a browser (`make test` does too, once axe is installed)
	$(MAKE) test PACKAGES='./test/console ./test/kit/browsertest'

# With Debian's fonts-inter it has the console's first choice of type.
console-picture: image ## Renew docs/console.png, from a real run of an example skill
	go test -count=1 ./test/console -run TestPicture -picture "$(CURDIR)/docs/console.png"

tool-axe:
	$(call npm-tool,axe,axe-core,4.14.1)

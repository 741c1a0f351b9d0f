package guest

import (
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

const maxBundleBytes = 4 << 20

var (
	// systemBundles are where distributions keep the usual roots.
	systemBundles = []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
		"/etc/ssl/cert.pem",
	}
	// These variables name a file that replaces a client's roots.
	replacingRoots = []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "PIP_CERT",
		"HTTPLIB2_CA_CERTS",
	}
	// These add to them.
	addingRoots = []string{"NODE_EXTRA_CA_CERTS", "DENO_CERT"}
)

// trust makes the script's TLS clients trust an authority beside those that they would trust anyway.
// It points each of their variables at a copy of the file that they would have read, plus the authority.
func trust(env map[string]string, authority string) error {
	system := ""
	for _, name := range append([]string{env["SSL_CERT_FILE"]}, systemBundles...) {
		if system == "" && unix.Access(name, unix.R_OK) == nil {
			system = name
		}
	}
	copies := map[string]string{}
	for _, variable := range slices.Concat(replacingRoots, addingRoots) {
		source := env[variable]
		if source == "" && slices.Contains(replacingRoots, variable) {
			source = system
		}
		if copies[source] == "" {
			copies[source] = protocol.EnvironmentsDir + "/" + variable + ".pem"
			if err := replaceFile(copies[source], append(readBundle(source), "\n"+authority...)); err != nil {
				return fmt.Errorf("write the run's certificate authority: %s", err.Error())
			}
		}
		env[variable] = copies[source]
	}
	return nil
}

// readBundle returns nothing for a file that a client could not read either.
func readBundle(name string) []byte {
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	content, _ := io.ReadAll(io.LimitReader(file, maxBundleBytes))
	return content
}

// replaceFile never shows half of a file, since a session's processes may be reading it.
func replaceFile(name string, content []byte) error {
	file, err := os.CreateTemp(protocol.EnvironmentsDir, "new")
	if err != nil {
		return err
	}
	defer file.Close()
	defer os.Remove(file.Name())
	if _, err := file.Write(content); err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}

package oidc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/skilld/skilld/internal/plumbing/textfile"
)

const (
	fetchTimeout     = 5 * time.Second
	maxDocumentBytes = 1 << 20
)

// Source says where an issuer's keys are. Its files are read at each fetch, since Kubernetes renews them.
type Source struct {
	// URL is the issuer's, exactly as its tokens have it.
	URL string
	// KeysURL, if set, replaces discovery. It alone is sent the bearer token in TokenFile.
	KeysURL, TokenFile string
	// CAFile and Proxy may be empty.
	CAFile, Proxy string
}

// ClientFunc returns the client for one fetch, with the source's CAFile and Proxy.
type ClientFunc func(Source) (*http.Client, error)

// CheckURL refuses an address from which keys could be changed on their way.
func CheckURL(text string) error {
	parsed, err := url.Parse(text)
	if err == nil && parsed.Hostname() != "" && parsed.User == nil {
		address, _ := netip.ParseAddr(parsed.Hostname())
		isLoopback := address.IsLoopback() || parsed.Hostname() == "localhost"
		if parsed.Scheme == "https" || parsed.Scheme == "http" && isLoopback {
			return nil
		}
	}
	return errors.New("expected a URL with no password that begins with https://, or with http:// for loopback")
}

// connect calls use with a client for the issuer, and a context that bounds the whole exchange.
func (s Source) connect(
	ctx context.Context, newClient ClientFunc, use func(context.Context, *http.Client) error,
) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	web, err := newClient(s)
	if err != nil {
		return err
	}
	defer web.CloseIdleConnections()
	// A redirect could lead to plain HTTP, or take the token elsewhere.
	web.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return use(ctx, web)
}

func (s Source) fetch(ctx context.Context, newClient ClientFunc) (keys []jose.JSONWebKey, err error) {
	err = s.connect(ctx, newClient, func(ctx context.Context, web *http.Client) error {
		address, token, err := s.locateKeys(ctx, web)
		if err != nil {
			return err
		}
		document, err := get(ctx, web, address, strings.TrimSpace(textfile.Normalize(token)))
		if err == nil {
			keys, err = parseKeys(document)
		}
		return err
	})
	return keys, err
}

// locateKeys returns the address of the keys, and any token to send there.
func (s Source) locateKeys(ctx context.Context, web *http.Client) (address string, token []byte, err error) {
	if s.KeysURL != "" {
		if s.TokenFile != "" {
			token, err = os.ReadFile(s.TokenFile)
		}
		return s.KeysURL, token, err
	}
	found, err := s.discover(ctx, web)
	if err != nil {
		return "", nil, err
	}
	if err := CheckURL(found.KeysURL); err != nil {
		return "", nil, fmt.Errorf("its jwks_uri: %w", err)
	}
	return found.KeysURL, nil, nil
}

// discovery is what an issuer says of itself. Its addresses have yet to pass CheckURL.
type discovery struct {
	Issuer           string `json:"issuer"`
	KeysURL          string `json:"jwks_uri"`
	AuthorizationURL string `json:"authorization_endpoint"`
	TokenURL         string `json:"token_endpoint"`
}

// discover is here because go-oidc's discovery would read an answer of any size.
func (s Source) discover(ctx context.Context, web *http.Client) (found discovery, _ error) {
	document, err := get(ctx, web, strings.TrimSuffix(s.URL, "/")+"/.well-known/openid-configuration", "")
	if err != nil {
		return found, err
	}
	if err := json.Unmarshal(document, &found); err != nil {
		return found, fmt.Errorf("its discovery document: %w", err)
	}
	if found.Issuer != s.URL {
		return found, fmt.Errorf("it calls itself %.200q: write the issuer exactly so", found.Issuer)
	}
	return found, nil
}

func get(ctx context.Context, web *http.Client, address, token string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := web.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered with the status %d", address, response.StatusCode)
	}
	document, err := io.ReadAll(io.LimitReader(response.Body, maxDocumentBytes+1))
	if len(document) > maxDocumentBytes {
		return nil, fmt.Errorf("%s sent over %d bytes", address, maxDocumentBytes)
	}
	return document, err
}

// parseKeys returns a key set's public signing keys. As RFC 7517 asks, it skips those that it cannot read.
func parseKeys(document []byte) (keys []jose.JSONWebKey, _ error) {
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if json.Unmarshal(document, &set) != nil || set.Keys == nil {
		return nil, errors.New("the answer is not a JSON Web Key Set")
	}
	for _, encoded := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(encoded) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

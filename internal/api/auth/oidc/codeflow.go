package oidc

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"golang.org/x/oauth2"

	"github.com/skilld/skilld/fault"
)

// Client is the daemon as an issuer knows it, for signing people in with a browser.
type Client struct {
	// Issuer is the URL of one of the verifier's issuers.
	Issuer string
	// Secret is empty for a public client.
	ID, Secret string
	Scopes     []string
}

// Flow is one authorization code flow with PKCE. Its state, nonce and code verifier all derive from
// one secret, which the browser keeps. So the daemon stores nothing, and any replica can finish it.
type Flow struct {
	Client
	RedirectURL string
	// Secret is random, and new for each flow.
	Secret string
}

func (f Flow) derive(purpose string) string {
	sum := sha256.Sum256([]byte(purpose + " " + f.Secret))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// Begin returns the issuer's address to send the browser to.
func (v *Verifier) Begin(ctx context.Context, flow Flow) (address string, err error) {
	err = v.withIssuer(ctx, flow, func(_ context.Context, settings *oauth2.Config) error {
		address = settings.AuthCodeURL(flow.derive("state"),
			oauth2.SetAuthURLParam("nonce", flow.derive("nonce")), oauth2.S256ChallengeOption(flow.derive("verifier")))
		return nil
	})
	return address, err
}

// Finish exchanges the code that the browser brought back for an ID token of this flow. The token
// proves nothing until Authenticate has verified it.
func (v *Verifier) Finish(ctx context.Context, flow Flow, state, code string) (jwt string, err error) {
	if flow.Secret == "" || state != flow.derive("state") {
		return "", fault.New(fault.Unauthenticated, "this sign-in was not begun in this tab: sign in again")
	}
	err = v.withIssuer(ctx, flow, func(ctx context.Context, settings *oauth2.Config) error {
		token, err := settings.Exchange(ctx, code, oauth2.VerifierOption(flow.derive("verifier")))
		if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
			// The rest of the answer could repeat the client's secret.
			return fault.New(fault.Unauthenticated,
				"the issuer refused the sign-in with %.80q: try again, or ask the operator", refusal.ErrorCode)
		}
		if err == nil {
			jwt, _ = token.Extra("id_token").(string)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	token, err := readClaims(jwt)
	switch party := token.text("azp"); {
	case err != nil:
		return "", err
	case token.text("iss") != flow.Issuer, token.text("nonce") != flow.derive("nonce"),
		!slices.Contains(token.values("aud"), flow.ID), party != "" && party != flow.ID:
		return "", refuse("was made for another sign-in: sign in again")
	}
	return jwt, nil
}

// withIssuer discovers the issuer's endpoints, and calls use with a context that can reach them.
func (v *Verifier) withIssuer(ctx context.Context, flow Flow, use func(context.Context, *oauth2.Config) error) error {
	issuers := v.options.Issuers()
	at := slices.IndexFunc(issuers, func(issuer Issuer) bool { return issuer.URL == flow.Issuer })
	if at < 0 {
		return fault.New(fault.Unauthenticated, "the daemon no longer trusts %s: ask the operator", flow.Issuer)
	}
	err := issuers[at].connect(ctx, v.options.Client, func(ctx context.Context, web *http.Client) error {
		found, err := issuers[at].discover(ctx, web)
		if err != nil {
			return err
		}
		if err := errors.Join(CheckURL(found.AuthorizationURL), CheckURL(found.TokenURL)); err != nil {
			return fmt.Errorf("its endpoints: %w", err)
		}
		return use(context.WithValue(ctx, oauth2.HTTPClient, web), &oauth2.Config{
			ClientID: flow.ID, ClientSecret: flow.Client.Secret, RedirectURL: flow.RedirectURL, Scopes: flow.Scopes,
			Endpoint: oauth2.Endpoint{AuthURL: found.AuthorizationURL, TokenURL: found.TokenURL},
		})
	})
	if _, classified := errors.AsType[*fault.Error](err); err != nil && !classified {
		return fault.New(fault.SourceUnreachable,
			"the daemon cannot reach the issuer %s: try again, or ask the operator", flow.Issuer).Because(err)
	}
	return err
}

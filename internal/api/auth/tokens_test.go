package auth

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/databasetest"
)

func TestMain(m *testing.M) { databasetest.Main(m) }

func open(t *testing.T, dir string) (*Tokens, *database.Folder) {
	t.Helper()
	folder := databasetest.Open(t, dir)
	return New(folder), folder
}

func list(t *testing.T, tokens *Tokens, tenant string) []Token {
	t.Helper()
	listed, err := tokens.List(t.Context(), tenant)
	if err != nil {
		t.Fatal(err)
	}
	return listed
}

func create(t *testing.T, tokens *Tokens, request Request) (string, Token) {
	t.Helper()
	value, token, err := tokens.Create(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	return value, token
}

func call(t *testing.T, tokens *Tokens, value string) (context.Context, Identity, error) {
	ctx, identity, done, err := tokens.Authenticate(t.Context(), value)
	if err == nil {
		t.Cleanup(done)
	}
	return ctx, identity, err
}

func TestTokenSurvivesARestartButItsValueIsNotKept(t *testing.T) {
	databasetest.NeedsSQLite(t)
	dir := t.TempDir()
	tokens, folder := open(t, dir)
	value, token := create(t, tokens, Request{Tenant: "acme", Label: "ci"})
	if token.Expires.Sub(token.Created) != 90*24*time.Hour || databasetest.Holds(t, dir, strings.TrimPrefix(value, tokenPrefix)) {
		t.Errorf("made %+v, or stored its value", token)
	}
	if err := folder.Close(); err != nil {
		t.Fatal(err)
	}
	tokens, _ = open(t, dir)
	// A token read from a file ends in a newline.
	_, identity, err := call(t, tokens, value+"\r\n")
	if want := (Identity{Tenant: "acme", Scopes: Read | Run | Install, Subject: token.ID}); err != nil || identity != want {
		t.Errorf("got %+v, %v", identity, err)
	}
	if listed := list(t, tokens, "acme"); len(listed) != 1 || listed[0].Label != "ci" || !listed[0].Expires.Equal(token.Expires) {
		t.Errorf("listed %+v", listed)
	}
	for _, wrong := range []string{"", token.ID, value[:len(value)-1], value + "a"} {
		if _, _, err := call(t, tokens, wrong); !errors.Is(err, fault.Unauthenticated) {
			t.Errorf("%q gave %v", wrong, err)
		}
	}
}

func TestRevokingEndsCallsAndLasts(t *testing.T) {
	dir := t.TempDir()
	tokens, folder := open(t, dir)
	value, token := create(t, tokens, Request{Tenant: "acme"})
	otherValue, _ := create(t, tokens, Request{Tenant: "other"})
	stream, _, _ := call(t, tokens, value)
	otherStream, _, _ := call(t, tokens, otherValue)

	if _, err := tokens.Revoke(t.Context(), "other", token.ID); !errors.Is(err, fault.TokenNotFound) || len(list(t, tokens, "other")) != 1 {
		t.Errorf("another tenant got %v", err)
	}
	if _, err := tokens.Revoke(t.Context(), AllTenants, token.ID); err != nil {
		t.Fatal(err)
	}
	<-stream.Done()
	_, _, err := call(t, tokens, value)
	if !errors.Is(err, fault.Unauthenticated) || !errors.Is(context.Cause(stream), fault.Unauthenticated) || otherStream.Err() != nil {
		t.Errorf("a new call: %v; its stream: %v; another's: %v", err, context.Cause(stream), otherStream.Err())
	}
	if err := folder.Close(); err != nil {
		t.Fatal(err)
	}
	if tokens, _ = open(t, dir); len(list(t, tokens, AllTenants)) != 1 {
		t.Errorf("after a restart: %+v", list(t, tokens, AllTenants))
	}
}

func TestRevocationThatCannotBeSavedStillRefuses(t *testing.T) {
	databasetest.NeedsSQLite(t)
	tokens, folder := open(t, t.TempDir())
	value, token := create(t, tokens, Request{Tenant: "acme"})
	if _, err := folder.Records.Exec(t.Context(), "PRAGMA query_only = ON"); err != nil {
		t.Fatal(err)
	}
	_, revokeErr := tokens.Revoke(t.Context(), "acme", token.ID)
	if _, _, err := call(t, tokens, value); revokeErr == nil || !errors.Is(err, fault.Unauthenticated) {
		t.Errorf("revoking gave %v, and a call %v", revokeErr, err)
	}
}

func TestExpiryEndsCallsAndFreesTheTokensPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens, _ := open(t, t.TempDir())
		value, token := create(t, tokens, Request{Tenant: "acme", Lifetime: time.Hour})
		_, err := tokens.db.Exec(t.Context(), `WITH RECURSIVE n (i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
			INSERT INTO tokens (id, hash, tenant, label, scopes, created, expires)
			SELECT i, randomblob(32), 'acme', '', 'read', 0, ? FROM n`,
			maxTokens, token.Expires.Add(time.Hour).UnixNano())
		if err != nil {
			t.Fatal(err)
		}
		if _, _, err := tokens.Create(t.Context(), Request{Tenant: "acme"}); !errors.Is(err, fault.QuotaExceeded) {
			t.Errorf("one token too many gave %v", err)
		}
		stream, _, _ := call(t, tokens, value)
		<-stream.Done()
		if _, _, err := call(t, tokens, value); !errors.Is(err, fault.Unauthenticated) || !time.Now().Equal(token.Expires) {
			t.Errorf("at %v, got %v", time.Now(), err)
		}
		create(t, tokens, Request{Tenant: "acme"})
		if count := len(list(t, tokens, "acme")); count != maxTokens {
			t.Errorf("%d tokens are listed", count)
		}
	})
}

func TestBadRequests(t *testing.T) {
	tokens, _ := open(t, t.TempDir())
	for _, request := range []Request{
		{},
		{Tenant: AllTenants},
		{Tenant: "acme", Lifetime: -time.Second},
		{Tenant: "acme", Lifetime: maxLifetime + 1},
		{Tenant: "acme", Label: "\x1b[2J"},
		{Tenant: "acme", Label: strings.Repeat("x", maxLabelBytes+1)},
	} {
		if _, _, err := tokens.Create(t.Context(), request); !errors.Is(err, fault.InvalidArgument) {
			t.Errorf("%+v gave %v", request, err)
		}
	}
}

func TestScopes(t *testing.T) {
	scopes, err := ParseScopes([]string{"Admin", " read", "read"})
	if err != nil || scopes != Read|Admin || scopes.String() != "read, admin" {
		t.Fatalf("got %v, %v", scopes, err)
	}
	if _, err := ParseScopes([]string{"root"}); !errors.Is(err, fault.InvalidArgument) {
		t.Errorf("an unknown scope gave %v", err)
	}
	identity := Identity{Scopes: scopes}
	if has, lacks := identity.Require(Admin), identity.Require(Read|Run); has != nil || !errors.Is(lacks, fault.ScopeMissing) {
		t.Errorf("got %v and %v", has, lacks)
	}
}

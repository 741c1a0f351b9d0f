package objectstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/skilld/skilld/internal/store/objectstore"
	"github.com/skilld/skilld/test/kit/buckettest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

func TestMain(m *testing.M) { buckettest.Main(m) }

func TestLocations(t *testing.T) {
	for text, want := range map[string]Location{
		"s3://bucket":           {Bucket: "bucket"},
		"s3://bucket//a/b%20c/": {Bucket: "bucket", Prefix: "a/b c"},
		"file:///mnt/a%20b/":    {Folder: "/mnt/a b"},
		"s3://bucket/../a?endpoint=http://s3.example:9000/&region=eu&use_path_style=true": {
			Bucket: "bucket", Prefix: "a", Endpoint: "http://s3.example:9000/", Region: "eu", PathStyle: true,
		},
	} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("%s gave %#v, %v", text, got, err)
		}
	}
	for text, advice := range map[string]string{
		"/mnt/hunter2":                                      "file:///",
		"https://s3.example/hunter2":                        "s3://BUCKET",
		"file://mnt/hunter2":                                "absolute",
		"s3://id:hunter2@bucket":                            "AWS_SECRET_ACCESS_KEY",
		"s3://s3.example:9000/bucket":                       "endpoint=",
		"s3:///prefix":                                      "bucket's name",
		"s3://bucket/a#b":                                   "%23",
		"s3://bucket?secret=hunter2":                        "endpoint, region",
		"s3://bucket?endpoint=s3.example":                   "https://HOST",
		"s3://bucket?endpoint=https://a:hunter2@s3.example": "https://HOST",
		"s3://bucket?use_path_style=perhaps":                "true",
	} {
		_, err := Parse(text)
		if err == nil || !strings.Contains(err.Error(), advice) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	server := buckettest.Shared(t)
	identity := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") == "the pod's token" {
			fmt.Fprintf(w, `{"AccessKeyId": %q, "SecretAccessKey": %q, "Expiration": "2999-01-01T00:00:00Z"}`,
				buckettest.AccessKey, buckettest.SecretKey)
		}
	}))
	defer identity.Close()
	token, profiles := filepath.Join(t.TempDir(), "token"), filepath.Join(t.TempDir(), "profiles")
	profile := fmt.Sprintf("[default]\naws_access_key_id=%s\naws_secret_access_key=%s\n", buckettest.AccessKey, buckettest.SecretKey)
	expect.NoError(t, errors.Join(os.WriteFile(token, []byte("the pod's token"), 0o600), os.WriteFile(profiles, []byte(profile), 0o600)))

	const noKeys = "AWS_ACCESS_KEY_ID= AWS_SECRET_ACCESS_KEY= "
	for name, test := range map[string]struct{ url, variables, complaint string }{
		"the endpoint in a variable": {url: "s3://" + buckettest.Bucket + "/a b", variables: "AWS_REGION="},
		"a pod's identity": {
			variables: noKeys + "AWS_CONTAINER_CREDENTIALS_FULL_URI=" + identity.URL + " AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=" + token,
		},
		"a profile":      {variables: noKeys + "AWS_SHARED_CREDENTIALS_FILE=" + profiles},
		"no credentials": {variables: noKeys, complaint: "set AWS_ACCESS_KEY_ID"},
		"a wrong key":    {variables: "AWS_SECRET_ACCESS_KEY=hunter2", complaint: "SignatureDoesNotMatch"},
		"no such bucket": {url: "s3://absent?region=us-east-1", complaint: "cannot write"},
		"a file":         {url: "file://" + token, complaint: "not a directory"},
	} {
		t.Run(name, func(t *testing.T) {
			// Nothing that the machine has set may lead to another host.
			variables := "AWS_WEB_IDENTITY_TOKEN_FILE= AWS_CONTAINER_CREDENTIALS_RELATIVE_URI= AWS_CONTAINER_CREDENTIALS_FULL_URI= " +
				"AWS_PROFILE= AWS_SHARED_CREDENTIALS_FILE= AWS_ENDPOINT_URL_S3= AWS_ENDPOINT_URL=http://" + server.Address
			for _, setting := range strings.Fields(variables + " " + test.variables) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			if test.url == "" {
				test.url = server.NewURL()
			}
			at, err := Parse(test.url)
			expect.NoError(t, err)
			store, err := Open(t.Context(), at)
			if err == nil {
				store.Close()
			}
			said := fmt.Sprint(err)
			if (err == nil) != (test.complaint == "") || !strings.Contains(said, test.complaint) || strings.Contains(said, "hunter2") {
				t.Errorf("got %v, want %q", err, test.complaint)
			}
		})
	}
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func TestALargeObjectGoesInParts(t *testing.T) {
	store := buckettest.Open(t, buckettest.Shared(t).NewURL())
	Hurry(store, expect.Timeout, 5<<20)
	sent := make([]byte, 11<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	var got bytes.Buffer
	expect.NoError(t, errors.Join(store.Put(t.Context(), "a/b", section(sent)), store.Get(t.Context(), "a/b", &got)))
	if !bytes.Equal(got.Bytes(), sent) {
		t.Errorf("%d other bytes came back", got.Len())
	}
}

func TestASilentBucketIsGivenUpOn(t *testing.T) {
	server := buckettest.Shared(t)
	proxy := postgrestest.NewProxy(t, "http://"+server.Address)
	store := buckettest.Open(t, strings.Replace(server.NewURL(), "http://"+server.Address, proxy.URL, 1))
	Hurry(store, 100*time.Millisecond, 5<<20)
	proxy.Cut()
	ctx := t.Context()
	_, sizeErr := store.Size(ctx, "a/b")
	for _, err := range []error{sizeErr, store.Put(ctx, "a/b", section(nil)), store.Get(ctx, "a/b", io.Discard), store.Delete(ctx, "a/b")} {
		if err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "did not answer") {
			t.Errorf("got %v", err)
		}
	}
}

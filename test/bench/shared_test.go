package bench

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/buckettest"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

// BenchmarkShared sets warm runs on PostgreSQL and a bucket, both on loopback, beside those on SQLite.
func BenchmarkShared(b *testing.B) {
	key := filepath.Join(b.TempDir(), "key")
	must(b, os.WriteFile(key, []byte(strings.Repeat("a", 64)), 0o600))
	config := fmt.Sprintf("store: {database: %q, blobs: %q, key_file: %q}",
		postgrestest.Start(b, "fsync=on").NewDatabase(b), buckettest.Start(b).NewURL(), key)
	const single, shared, withID = "SQLite", "PostgreSQL and a bucket", ", with a request id"
	var contenders []contender
	for _, store := range [][2]string{{single, ""}, {shared, config}} {
		s := startSkilld(b, "docker", store[1])
		plain, retryable := s.overGRPC(nil, nil), s.overGRPC(func(r *v1.RunScriptRequest) { r.RequestId = rand.Text() }, nil)
		plain.name, retryable.name = store[0], store[0]+withID
		contenders = append(contenders, plain, retryable)
	}
	warm := oneAtATime(b, "Warm, by store", contenders, sized(*rounds, 1))
	for _, kind := range []string{"", withID} {
		results.atMost("Warm bash on shared state, to SQLite"+kind, 2,
			ratio(warm.of(shared+kind, "bash").median(), warm.of(single+kind, "bash").median()), "×")
	}
}

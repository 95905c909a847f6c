package testenv

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
)

// SchemaRegistry stands in for a schema registry: it answers the look-ups that a reader
// makes, in Confluent's API, and takes the Avro schemas that Apicurio's serializer registers.
type SchemaRegistry struct {
	URL     string
	Status  atomic.Int32 // unless zero, the answer to every request
	Refused atomic.Int32 // counts the requests that got Status

	mu      sync.Mutex
	schemas []sr.Schema
}

// NewSchemaRegistry starts an empty registry on loopback.
func NewSchemaRegistry(t testing.TB) *SchemaRegistry {
	r := &SchemaRegistry{}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /schemas/ids/{id}", r.serveSchema)
	routes.HandleFunc("GET /subjects/{id}/versions/1", r.serveSchema)
	routes.HandleFunc("POST /apis/registry/v2/groups/{group}/artifacts", r.createArtifact)
	routes.HandleFunc("GET /schemas/types", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode([]string{"AVRO"})
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if status := r.Status.Load(); status != 0 {
			r.Refused.Add(1)
			w.WriteHeader(int(status))
			return
		}
		routes.ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

func (r *SchemaRegistry) serveSchema(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id, _ := strconv.Atoi(request.PathValue("id"))
	if id < 1 || id > len(r.schemas) {
		http.Error(w, `{"error_code":40403,"message":"Schema not found"}`, http.StatusNotFound)
		return
	}
	schema := r.schemas[id-1]
	if schema.Type == sr.TypeProtobuf && request.FormValue("format") != "serialized" {
		schema.Schema = "// The text of the file."
	}
	_ = json.NewEncoder(w).Encode(schema)
}

// createArtifact is the call by which version 2 of Apicurio's API registers a schema. It names the artifact for its id.
func (r *SchemaRegistry) createArtifact(w http.ResponseWriter, request *http.Request) {
	var artifact struct {
		Content    string
		References []struct{ Name, ArtifactID string }
	}
	body, err := io.ReadAll(request.Body)
	if err == nil {
		err = json.Unmarshal(body, &artifact)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	// A schema that refers to no other is the whole body.
	schema := sr.Schema{Schema: cmp.Or(artifact.Content, string(body))}
	for _, other := range artifact.References {
		schema.References = append(schema.References, sr.SchemaReference{Name: other.Name, Subject: other.ArtifactID, Version: 1})
	}
	id := binary.BigEndian.Uint32(r.Add(schema)[1:])
	_ = json.NewEncoder(w).Encode(map[string]any{"id": fmt.Sprint(id), "version": "1", "contentId": id, "globalId": id})
}

// Add stores a schema under the next id, which is its subject too. It returns what begins a message of that schema.
func (r *SchemaRegistry) Add(schema sr.Schema) (prefix []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.schemas = append(r.schemas, schema)
	return slices.Clip(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(r.schemas))))
}

// Register adds an Avro schema under the next id. The function that it returns encodes a
// value with the schema, behind a zero byte and that id.
func (r *SchemaRegistry) Register(t testing.TB, schema string) func(value any) []byte {
	t.Helper()
	parsed, err := avro.Parse(schema)
	if err != nil {
		t.Fatal(err)
	}
	prefix := r.Add(sr.Schema{Schema: schema})
	return func(value any) []byte {
		t.Helper()
		encoded, err := parsed.Encode(value)
		if err != nil {
			t.Fatal(err)
		}
		return append(prefix, encoded...)
	}
}

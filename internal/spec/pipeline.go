// Package spec describes a pipeline. Package config fills it in from the file, and package engine runs it.
package spec

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
)

// Pipeline is a validated pipeline file, with its defaults filled in, its
// variables expanded and its paths made absolute.
type Pipeline struct {
	Name    string
	Named   bool   // The file gives the name, which is otherwise that of the file.
	State   string // the state folder
	Listen  string // host:port
	HTTP    HTTP
	SQL     SQL
	Memory  int64 // the memory budget, in bytes
	Backlog int64 // the most bytes that may wait for one destination or stopped flow; zero is no bound
	Sources map[string]Source
	Targets map[string]Target

	// Iceberg is the first Iceberg target of the file, which the daemon serves as a catalog. It is nil if there is none.
	Iceberg IcebergConnector

	// TargetNames are the keys of Targets, in the order of the file.
	TargetNames []string

	// Flows are in the order of the file.
	Flows []Flow

	Checkpoints *Checkpoints // nil where state is not copied
	MaskKey     MaskKey
}

// Sealed is a Pipeline as a Go program holds it, so that none of the fields here is a promise.
type Sealed struct{ pipeline *Pipeline }

// Seal returns what a *config.Pipeline is converted from.
func Seal(p *Pipeline) *Sealed { return &Sealed{p} }

// Of returns what is inside a *config.Pipeline.
func Of[P ~struct{ pipeline *Pipeline }](p *P) *Pipeline { return Sealed(*p).pipeline }

// HTTP is how the daemon serves its console, API and metrics.
type HTTP struct {
	Chosen bool // the file gives the address

	Token             string // empty where the state folder keeps it
	CertFile, KeyFile string // empty without TLS

	// Hosts are the names by which clients reach the daemon, besides localhost and IP addresses.
	Hosts []string

	// MaxRows and Timeout bound one request.
	MaxRows int
	Timeout time.Duration
}

// SQL is where queries over the history are served, and their limits.
type SQL struct {
	// Address is that of PostgreSQL's protocol. It is empty unless the file gives it.
	Address string

	// These bound one query. Memory and Spill are in bytes.
	Memory, Spill int64
	Timeout       time.Duration
	MaxRows       int64

	MaxConnections int

	// Cache is the most bytes of a bucket's files that are kept on disk.
	Cache int64

	// RefuseIncomplete makes an instant that is in a gap, or past a table's progress, an error.
	RefuseIncomplete bool
}

// Checkpoints is where flows copy the state that their targets cannot give back.
type Checkpoints struct {
	Location   string            // a folder, or a URL in a bucket
	Properties map[string]string // Iceberg's, for the store; may hold secrets
}

// MaskKey is the secret of the masks that are hmac.
type MaskKey struct {
	Secret string

	// Unsaved, unless empty, says that the secret has just been made up, and is the file that is to keep it.
	Unsaved string
}

// MaxIdentifier is the most bytes that PostgreSQL keeps of a name.
const MaxIdentifier = 63

// OwnName returns the default name of what a pipeline makes or claims in a source:
// its slot, publication, lock or consumer group.
func OwnName(name string) string {
	own := "varve_" + regexp.MustCompile(`[^a-z0-9_]`).ReplaceAllString(strings.ToLower(name), "_")
	if len(own) <= MaxIdentifier && !strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
		return own
	}
	digest := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("_%x", digest[:4])
	return own[:min(len(own), MaxIdentifier-len(suffix))] + suffix
}

// DefaultSQLAddress is where `varve serve` has PostgreSQL's protocol, unless the file says otherwise.
const DefaultSQLAddress = "127.0.0.1:7432"

// ShortestToken is the fewest characters that the token of the API may have.
const ShortestToken = 16

// Heap returns the part of a memory budget that is not kept for the program's own pages.
func Heap(memory int64) int64 {
	const programBytes = 88 << 20 // up to 80 MiB of the binary, and room for the collector to overshoot its limit
	return memory - max(memory/16, min(programBytes, memory/2))
}

// Flow returns the flow that has an ID, or nil.
func (p *Pipeline) Flow(id string) *Flow {
	if at := slices.IndexFunc(p.Flows, func(f Flow) bool { return f.ID == id }); at >= 0 {
		return &p.Flows[at]
	}
	return nil
}

var notInTopicName = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// TopicName makes any text fit to be the name of a topic.
func TopicName(text string) string { return notInTopicName.ReplaceAllString(text, "_") }

// IsTopicName reports whether a topic may have a name.
func IsTopicName(name string) bool {
	const longest = 249
	return name != "" && len(name) <= longest && !notInTopicName.MatchString(name)
}

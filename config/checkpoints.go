package config

import (
	"strings"

	"github.com/varve-cdc/varve/internal/spec"
)

// checkpoints reads a location, or a section that has one and its properties.
func (v value) checkpoints(state string) *spec.Checkpoints {
	if !v.given() {
		return nil
	}
	c := &spec.Checkpoints{}
	if v.node.kind != scalarNode {
		s := v.section()
		defer s.finish()
		c.Properties = s.get("properties").storeProperties()
		v = s.require("location", "s3://bucket/checkpoints")
	}
	if c.Location = v.folderOrS3(); strings.HasPrefix(c.Location+"/", state+"/") {
		v.refuse("is in the state folder, and would be lost with it", "name a folder on another disk, or an s3:// URL")
	}
	return c
}

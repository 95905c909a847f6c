package config

import (
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/internal/spec"
)

// checkpoints reads a location, or a section that has one and its properties.
func (v value) checkpoints(state string) *spec.Checkpoints {
	if !v.given() {
		return nil
	}
	c := &spec.Checkpoints{Properties: map[string]string{}}
	if v.node.kind != scalarNode {
		s := v.section()
		defer s.finish()
		properties := s.get("properties").section()
		for _, e := range properties.entries {
			property := properties.valueOf(e)
			c.Properties[property.key], _ = property.text()
			if !slices.Contains(objectstore.Properties(), property.key) {
				property.loader.report(property.line, property.key+" is not a property of S3", "use one such as s3.region, s3.endpoint or s3.access-key-id")
			} else if problem := objectstore.CheckProperty(property.key, c.Properties[property.key]); problem != "" {
				property.loader.report(property.line, property.key+" "+problem, "correct it")
			}
		}
		v = s.require("location", "s3://bucket/checkpoints")
	}
	if c.Location, _ = v.text(); !objectstore.IsS3(c.Location) {
		if c.Location = v.folder(""); strings.HasPrefix(c.Location+"/", state+"/") {
			v.refuse("is in the state folder, and would be lost with it", "name a folder on another disk, or an s3:// URL")
		}
	}
	return c
}

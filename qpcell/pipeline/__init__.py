"""From a slide to stored cells: survey, plan, and one independent task per tile."""
